"""Signal processing on arrays: filtering, cepstra, trajectories and dynamic time warping."""
