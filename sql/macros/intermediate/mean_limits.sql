-- Wilson limits for the mean of `n` non-negative, mostly zero values, given their sum `total`,
-- their sum of squares `squares` and the largest possible value `largest`. They are treated as
-- total² / squares events of size squares / total, which have the same mean and variance.
-- `z` is the normal quantile: -1.959964 for the lower 95% limit, and 1.959964 for the upper.
create macro mean_limit(total, squares, n, largest, z) as
case
    when n > 0 and total = 0 then largest * greatest(wilson_limit(0, n, z), 0)
    when n > 0 then squares / total * wilson_limit(least(total * total / squares, n), n, z)
end;

create macro mean_low(total, squares, n, largest) as
case when total = 0 and n > 0 then 0 else mean_limit(total, squares, n, largest, -1.959964) end;

-- The upper limit always allows for an unobserved value of size `largest`.
create macro mean_high(total, squares, n, largest) as
case
    when n > 0 then greatest(
        mean_limit(total, squares, n, largest, 1.959964),
        total / n + (largest - total / n) * share_high(0, n)
    )
end;
