"""Each engine decides what one kind of job does next. It acts only through `durable.job.Job`, and knows no other."""
