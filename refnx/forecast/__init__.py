"""What fp16 or bf16 will do to an f32 model, and its repair. See docs/reference/forecast.md."""
