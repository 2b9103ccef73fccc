select * from scratch.daily_report_counts
where not is_surge_day
