"""What results say in words, for every renderer."""
