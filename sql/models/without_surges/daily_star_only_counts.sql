-- `scratch` is the in-memory database that holds the models of intermediate/shared/.
select * from scratch.daily_star_only_counts
anti join surge_days using (app_id, day)
