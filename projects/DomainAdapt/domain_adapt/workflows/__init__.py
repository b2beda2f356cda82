"""What a user calls. Each module holds the function behind one command."""
