"""Read what people write into checked values: files, and the fields that projects and missions share."""
