select
    problem_id,
    problem_name,
    aspect_id,
    origin,
    is_request,
    is_hidden,
    merged_into,
    examples
from warehouse.staging.hidden_problems
order by problem_id
