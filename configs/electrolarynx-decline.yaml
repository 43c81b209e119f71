# An intonation baseline: the default system with linear F0 declination over each utterance and no lexical tones.
backend: nmf-gmm
electrolarynx:
  pitch: decline
