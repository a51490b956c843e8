"""Free text in an ONNX graph: the steps of `_base/words.py`, built from ONNX's operators.

ONNX cannot cut text by a regular expression, and has no way to change letter case that works everywhere. So the graph
turns the text into whole numbers at once, and does all the rest by arithmetic:

1. `characters.py` turns a batch of texts into folded characters. "Paid LATE" becomes the code points of "paid late".
2. `words.py` cuts those into words, each of which is known by its hash.
3. `terms.py` gives the hashes of the terms: "paid", "late", the pair "paid late", and pieces such as "<pa".
4. `column.py` looks up each term's weights, and adds them up by row.

`alphabet.py` makes the tables and the hashes that are stored in the graph. `flat.py` has the arithmetic.
"""
