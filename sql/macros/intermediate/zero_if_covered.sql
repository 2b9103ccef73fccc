-- The count `n`, with null replaced by 0, or null if no source covered the period. `coverage` is
-- 'full', 'partial' or 'none'.
create macro zero_if_covered(n, coverage) as if(coverage != 'none', coalesce(n, 0), null)::integer;
