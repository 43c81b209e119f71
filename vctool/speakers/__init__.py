"""Speaker profiles and statistics, diarisation, and channel compensation."""
