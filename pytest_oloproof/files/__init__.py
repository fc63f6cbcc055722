"""Reading text and settings files, and writing files safely."""
