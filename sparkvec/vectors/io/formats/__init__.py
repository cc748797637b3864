"""The file formats of other programs: word2vec, GloVe, fastText, MLlib and the TensorBoard projector."""
