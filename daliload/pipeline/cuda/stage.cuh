// One stage of a view's steps on a whole batch, with a block for each image. The images lie end to end. `source` has
// them as float planes, or `interleaved` as uint8 [height, width, channels]. Columns are those of `table`.
extern "C" __global__ void __launch_bounds__(1024) run_stage(
    void *source, int interleaved, float *out, int channels, float *table, int table_width, int size_column,
    int partner_column, double *program, int program_length, float *rooms, int spare)
{
    auto line_of = [&](int image) { return team::Row<float>{table + (long long)image * table_width, table_width}; };
    auto line = line_of(blockIdx.x);
    int height = line[size_column], width = line[size_column + 1], area = height * width, size = channels * area;
    long long before = 0;
    for (int image : team::each(blockIdx.x)) before += (int)line_of(image)[size_column] * (int)line_of(image)[size_column + 1];
    long long start = channels * team::team_sum(before);

    for (int first : team::each(1)) {
        team::room = rooms + start + (long long)blockIdx.x * spare;
        team::room_end = team::room + size + spare;
    }
    for (int i : team::each(area))
        for (int c = 0; c < channels; c++) {
            long long to = start + c * area + i;
            out[to] = interleaved ? ((unsigned char *)source)[start + i * channels + c] : ((float *)source)[to];
        }

    team::Planes planes = {out + start, {channels, height, width}, size}, partner = planes;
    if (partner_column >= 0) partner.data = (float *)source + start + (long long)line[partner_column] * size;
    team::Row<double> own = {program, program_length};
    if (RUN_STEPS(planes, partner, line, own)) NORMALISE(planes, own);
}
