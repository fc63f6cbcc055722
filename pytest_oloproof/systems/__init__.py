"""Calling what is under test, and knowing when an earlier call still holds."""
