"""Parameters that are summed or integrated out, and then drawn back."""
