"""Train gensim in its fastest mode, and save the vectors: train_gensim.py CORPUS OUT JSON"""

import json
import sys

from gensim.models import FastText, Word2Vec

corpus, out, settings = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
model_class = FastText if "max_n" in settings else Word2Vec
model_class(corpus_file=corpus, **settings).wv.save_word2vec_format(out, binary=True)
