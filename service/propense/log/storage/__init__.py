"""Where a log is kept: a local folder, or a bucket that speaks S3."""
