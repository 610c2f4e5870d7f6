"""What a metadata filter means, and how it is made to hold in any store."""
