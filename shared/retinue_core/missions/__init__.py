"""The pure mission compiler."""
