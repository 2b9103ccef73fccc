-- `published` is the database of the release that is being built.
select * from published.main.complaints
where not is_surge_day
