"""What each command does. Their arguments are declared in `retinue_cli.arguments`, which imports these on demand."""
