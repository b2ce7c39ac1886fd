"""Read and check what people write in a project."""
