# For EB-NeRD, whose titles are in Danish.
text_model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
