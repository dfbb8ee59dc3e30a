"""What fp16 or bf16 will do to an f32 model, and the mixed-precision model that survives it."""

from .command import Forecast, forecast

__all__ = ["Forecast", "forecast"]
