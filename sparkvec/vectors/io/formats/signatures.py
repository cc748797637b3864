"""Naming the formats that sparkvec does not read, by their first bytes. Nothing here is parsed or unpickled."""

import re

_WRITE_TEXT = "write each key and its values as one line of text"
_DECOMPRESS = "Add {0} to its name, or decompress it."

_DESCRIPTION_BY_SIGNATURE = (
    (
        rb"\x80[\x02-\x05].{0,64}gensim|(?:ccopy_reg\n_reconstructor\n.{0,16})?cgensim",
        "a pickled gensim model, and sparkvec never unpickles a file. If you trust it, convert it in gensim with "
        "KeyedVectors.save_word2vec_format (on `model.wv` for a full model) or save_facebook_model.",
    ),
    (
        rb"\x80[\x02-\x05]|ccopy_reg\n|\(dp?\d+\n",
        "a Python pickle, and sparkvec never unpickles a file. If you trust it, load it and "
        f"{_WRITE_TEXT}; for gensim, use KeyedVectors.save_word2vec_format.",
    ),
    (
        rb"\x93NUMPY",
        "a NumPy .npy array, which has no keys. Convert it with "
        "sparkvec.export(sparkvec.Vectors(keys, numpy.load(path)), out).",
    ),
    (
        rb"PK\x03\x04.{26}[^\x00]{1,200}?\.npy",
        "a NumPy .npz archive. Open it with numpy.load, and convert its arrays with "
        "sparkvec.export(sparkvec.Vectors(keys.tolist(), matrix), out).",
    ),
    (rb"PK\x03\x04.{26}[^\x00]{0,200}?data\.pkl", f"a PyTorch checkpoint. Load it in PyTorch, and {_WRITE_TEXT}."),
    (rb"PK\x03\x04.{26}(?:\[Content_Types|_rels/|docProps/|xl/|mimetype)", f"a spreadsheet. Instead, {_WRITE_TEXT}."),
    (rb"PK\x03\x04", "a zip archive. " + _DECOMPRESS.format(".zip")),
    (rb"\x1f\x8b", "gzip-compressed. " + _DECOMPRESS.format(".gz")),
    (rb"BZh\d1AY&SY", "bzip2-compressed. " + _DECOMPRESS.format(".bz2")),
    (rb"\xfd7zXZ\x00", "xz-compressed. " + _DECOMPRESS.format(".xz")),
    (rb"\x28\xb5\x2f\xfd", "Zstandard-compressed. " + _DECOMPRESS.format(".zst")),
    (rb"\x04\x22\x4d\x18", "LZ4-compressed. " + _DECOMPRESS.format(".lz4")),
    (rb".{257}ustar", "a tar archive. End its name with .tar, or .tar.gz if it is compressed, or extract it."),
    (rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07", "a 7z or RAR archive. Extract the vector file from it."),
    (rb"PAR1\x15", "Parquet, which cannot be read from a pipe or a compressed file. Save it as a plain file."),
    (rb"ARROW1", "an Arrow IPC (Feather) file. Write it as Parquet with the columns `word` and `vector`."),
    (rb"\x89HDF\r\n", f"an HDF5 file. Read it with h5py or pandas, and {_WRITE_TEXT}."),
    (rb"SQLite format 3\x00", f"an SQLite database, such as a Magnitude model. Query it, and {_WRITE_TEXT}."),
    (rb"FiFu", "a finalfusion model. Convert it with `finalfusion convert --to word2vec`."),
    (rb'.{4}\x00{4}\{"', f"a safetensors file, which has no keys. Load it with its vocabulary, and {_WRITE_TEXT}."),
    (rb"version https://git-lfs", "a Git LFS pointer. Download the real file with `git lfs pull`."),
    (
        rb"(?i:\s*<(?:!doctype html|html|\?xml))",
        "an HTML or XML page, perhaps from a failed download. Download it again.",
    ),
    (rb'\s*(?:\{\s*"|\[\s*[\[{"])', f"JSON. Instead, {_WRITE_TEXT}."),
    (rb"\xff\xfe\x00\x00|\x00\x00\xfe\xff", "UTF-32 text. Set --encoding utf-32."),
    (rb"\xff\xfe|\xfe\xff", "UTF-16 text. Set --encoding utf-16."),
    (rb"(?:[\t-~]\x00){8}", "UTF-16 text. Set --encoding utf-16-le."),
    (rb"(?:\x00[\t-~]){8}", "UTF-16 text. Set --encoding utf-16-be."),
    (
        rb"(?:.{7}[\x3e-\x40\xbe-\xc0]){8}(?<!(?:.{3}[\x38-\x42\xb8-\xc2]){16})",
        "raw float64 values without keys, like the vectors.bin of Stanford's GloVe. "
        "Use its vectors.txt, which `glove -binary 2` writes as well.",
    ),
    (rb"(?:.{3}[\x38-\x42\xb8-\xc2]){16}", f"raw float32 values without keys. With its vocabulary, {_WRITE_TEXT}."),
)


def describe_unsupported_format(sample: bytes) -> str | None:
    """The format of a file that starts with `sample` and its conversion, to follow "PATH is"; None if unknown."""
    matches = (text for signature, text in _DESCRIPTION_BY_SIGNATURE if re.match(signature, sample, re.DOTALL))
    return next(matches, None)
