"""Reading analogy questions and rated word pairs."""
