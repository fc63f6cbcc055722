"""What people do to a stored run: ratings, samples and ground truth."""
