# Filter the source waveform instead of using a vocoder. This keeps the source's F0, so it suits
# speakers with a similar F0 range.
conversion:
  differential: true
