"""The keyword index, the vector indexes and the scope cache."""
