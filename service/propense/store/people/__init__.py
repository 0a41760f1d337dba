"""What is known of people across experiments: their events, their ids, and the queue of both."""
