"""What all back-ends for natural speech share: source normalisation, the feature mapper and hop-by-hop streaming."""
