"""Real-time audio: streams, pipes, sound devices and the recording of prompts."""
