-- Whether `segment` (see segments.sql) is aggregated at `grain`, the period length. 'all' has every
-- grain, 'local' has all but 'day', and a store's segment also lacks 'week' and 'last_7_days'.
create macro has_grain(segment, grain) as
segment = 'all' or grain not in ('day', 'week', 'last_7_days')
or (segment = 'local' and grain != 'day');
