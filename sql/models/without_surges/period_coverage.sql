-- `scratch` is the in-memory database that holds the models of intermediate/shared/.
select * from scratch.period_coverage
where grain != 'day'
