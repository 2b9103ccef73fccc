-- `scratch` is the in-memory database that holds the models of intermediate/shared/.
-- Excludes the day grain: in the main schema, surge days already have rows of their own.
select * from scratch.calendar
where grain != 'day'
