# WORLD's Harvest F0 tracker, for breathy voices on which the default tracker misses voiced frames.
# Analysis is several times slower.
analysis:
  tracker: harvest
