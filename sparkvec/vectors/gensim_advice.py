"""What to use in place of the members of gensim and fastText that `Vectors` lacks."""

_EXPORT_ADVICE = 'use sparkvec.export(vectors, out, "word2vec-text"), or another format'
_NEW_MODEL = "Vectors are read-only; build others with sparkvec.Vectors(keys, matrix)"
ADVICE_BY_GENSIM_NAMES = frozendict(
    {
        ("save", "save_model", "save_word2vec_format"): _EXPORT_ADVICE,
        ("load", "load_word2vec_format"): "use sparkvec.load(path)",
        ("evaluate_word_analogies", "accuracy"): "use sparkvec.evaluate(vectors, analogies=path)",
        ("evaluate_word_pairs",): "use sparkvec.evaluate(vectors, pairs=path)",
        ("train", "build_vocab", "intersect_word2vec_format"): "use sparkvec.train(corpus, init=path)",
        ("vocab",): "use key_to_index and counts",
        ("index2word", "index2entity"): "use index_to_key",
        ("word_vec",): "use get_vector",
        ("get_dimension",): "use dim",
        ("get_word_vector",): "use vectors[word]",
        ("words_closer_than",): "use closer_than",
        ("syn0",): "use matrix",
        ("syn0norm", "vectors_norm", "init_sims", "unit_normalize_all"): "use unit, the vectors at unit length",
        ("syn1neg",): "use output_vectors, of a run trained with keep_output=True",
        ("vectors_ngrams", "vectors_vocab"): "use subwords, the n-gram table",
        ("predict_output_word",): "use recommend(history)",
        ("get_sentence_vector", "infer_vector"): "use embed_texts(texts), the mean of each text's word vectors",
        ("get_nearest_neighbors", "get_analogies"): "use most_similar",
        ("get_latest_training_loss",): "the run's metrics.json has the loss of each epoch",
        ("vectors_for_all",): "use sparkvec.Vectors(keys, vectors[keys])",
        ("add_vector", "add_vectors", "resize_vectors", "set_vecattr", "sort_by_descending_frequency"): _NEW_MODEL,
        ("wmdistance",): "sparkvec has no Word Mover's Distance; n_similarity compares two lists of words",
    }
)
