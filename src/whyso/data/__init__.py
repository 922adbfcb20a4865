"""Tables, documents and images in memory, and the model inputs that are mixed from them."""
