"""The compiled training loops, and the threads that run them on one replica."""
