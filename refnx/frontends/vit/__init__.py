"""The ViT as a graph, from a checkpoint or from seeded weights. `refnx.vit` runs it."""
