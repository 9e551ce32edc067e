"""What this machine has: its cards, its driver and its Pythons."""
