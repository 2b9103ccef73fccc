-- One row per aspect and per problem, with the number of selected reviews that complain about it
-- and the mean rate of the peer apps. peer_id is null for the selected reviews.
-- Selection.create_views defines compared_reviews and compared_mentions, in which is_own marks the
-- selected reviews. is_against marks a complaint about an aspect or a report of a problem.
-- n_read counts the readable reviews, and is_enough(n) is true from 30.
with volumes as (
    select
        if(is_own, null, app_id) as peer_id,
        count(*) filter (where reading != 'unknown_language') as n_read
    from compared_reviews
    group by all
    having peer_id is null or is_enough(n_read)
),

peer_list as (
    select coalesce(list(peers.app_name order by peers.app_name), []) as peer_names from peers
    semi join volumes on peers.app_id = volumes.peer_id
),

counts as (
    select
        if(is_own, null, app_id) as peer_id,
        aspect_id,
        problem_id,
        count(*) filter (where is_against) as n_reviews,
        count(*) filter (where is_praise) as n_praise
    from compared_mentions
    group by all
),

totals as (
    select
        counts.aspect_id,
        counts.problem_id,
        max(counts.n_reviews) filter (where counts.peer_id is null) as n_reviews,
        max(counts.n_praise) filter (where counts.peer_id is null) as n_praise,
        max(volumes.n_read) filter (where counts.peer_id is null) as n_read,
        sum(if(counts.peer_id is null, 0, counts.n_reviews / volumes.n_read)) as sum_of_peer_rates
    from counts
    inner join volumes on counts.peer_id is not distinct from volumes.peer_id
    group by all
)

select
    totals.aspect_id,
    aspects.aspect_name,
    aspects.kind,
    aspects.is_fallback,
    totals.problem_id,
    problems.problem_name,
    problems.is_request,
    totals.n_reviews,
    totals.n_praise,
    share(totals.n_reviews, totals.n_read) as rate,
    share_low(totals.n_reviews, totals.n_read) as rate_low,
    share_high(totals.n_reviews, totals.n_read) as rate_high,
    share(totals.sum_of_peer_rates, len(peer_list.peer_names)) as peer_rate,
    peer_list.peer_names
from totals
cross join peer_list
inner join aspects on totals.aspect_id = aspects.aspect_id
left join problems on totals.problem_id = problems.problem_id
where totals.n_reviews is not null
order by
    aspects.is_fallback and totals.problem_id is null asc,
    totals.n_reviews desc,
    totals.problem_id asc,
    totals.aspect_id asc
