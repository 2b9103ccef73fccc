-- `scratch` is the in-memory database that holds the models of intermediate/shared/.
select * from scratch.daily_mention_counts
where not is_surge_day
