"""What the user declares in a suite file or a marker, checked and with line numbers."""
