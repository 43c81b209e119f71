# The default electrolarynx system, with the spectrum predicted only by its NMF exemplar dictionaries.
backend: nmf-gmm
electrolarynx:
  spectrum: nmf
