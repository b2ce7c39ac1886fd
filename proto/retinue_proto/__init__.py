"""Every message, subject and limit of Retinue, each defined once. This package does no I/O."""
