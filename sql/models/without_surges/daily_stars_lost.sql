-- `scratch` is the in-memory database that holds the models of intermediate/shared/.
select * from scratch.daily_stars_lost
where not is_surge_day
