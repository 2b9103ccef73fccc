select * from scratch.daily_review_counts
where not is_surge_day
