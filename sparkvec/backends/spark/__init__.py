"""The Spark backend. It uses the DataFrame API alone, so it also runs on Spark Connect."""
