-- A run's id begins with the clock's time, which can be wrong. Runs are ordered by this instead.
alter table runs add column position integer;
update runs set position = rowid + 1;

-- An error's text can hold a path or an address, so it is kept apart from what is published.
alter table runs add column error varchar;
update runs set error = message, message = null
where status = 'failed';
