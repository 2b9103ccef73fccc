-- The fraction k / n and its 95% Wilson limits. These macros are stored in the published database,
-- so that users can compute the same intervals in their own queries. `z` is the normal quantile,
-- which is -1.959964 for the lower 95% limit and 1.959964 for the upper.
create macro share(k, n) as k::double / nullif(n, 0);

create macro wilson_limit(k, n, z) as
(k + z * z / 2 + z * sqrt(k::double * (n - k) / n + z * z / 4)) / (n + z * z);

create macro share_low(k, n) as
case when n > 0 and k = 0 then 0 when n > 0 then wilson_limit(k, n, -1.959964::double) end;

create macro share_high(k, n) as
case when n > 0 and k = n then 1 when n > 0 then wilson_limit(k, n, 1.959964::double) end;
