// A path tracer: glass, metal and painted spheres on a tiled floor at sunset. `cargo xtask demo` runs it.
// With the arguments FILE WIDTH HEIGHT SAMPLES it writes a PNG. It always checks some pixels against the host.
#include "sample.h"

#include <chrono>

#define BOTH __host__ __device__ inline

struct Vector {
    float x, y, z;
};

BOTH Vector operator+(Vector a, Vector b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
BOTH Vector operator-(Vector a, Vector b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
BOTH Vector operator*(Vector a, Vector b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }
BOTH Vector operator*(Vector a, float k) { return {a.x * k, a.y * k, a.z * k}; }
BOTH float dot(Vector a, Vector b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
BOTH Vector cross(Vector a, Vector b) { return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x}; }
BOTH Vector unit(Vector a) { return a * (1 / sqrtf(dot(a, a))); }
BOTH Vector mix(Vector a, Vector b, float k) { return a + (b - a) * k; }

enum Material { PAINT, METAL, GLASS };

struct Sphere {
    Vector centre;
    float radius;
    Vector colour;
    Material material;
};

constexpr int SPHERES = 19, FLOOR = SPHERES, SKY = -1, BOUNCES = 6;

struct Scene {
    Sphere spheres[SPHERES];
    int width, height, samples;
};

struct Random {
    uint32_t state;

    // Uniform from -1 to 1.
    BOTH float next() {
        state = state * 747796405u + 2891336453u;
        uint32_t word = (state ^ state >> 15) * 2246822519u;
        return int(word ^ word >> 13) * (1 / 2147483648.f);
    }

    BOTH Vector direction() {
        float x = next(), y = next(), z = next();
        return unit({x, y, z + 1e-6f});
    }
};

BOTH int nearest(const Scene &scene, Vector origin, Vector ray, float &distance) {
    int hit = ray.y < 0 ? FLOOR : SKY;
    distance = ray.y < 0 ? -origin.y / ray.y : 1e30f;
    for (int i = 0; i < SPHERES; i++) {
        Vector towards = scene.spheres[i].centre - origin;
        float along = dot(towards, ray), radius = scene.spheres[i].radius;
        float inside = along * along - dot(towards, towards) + radius * radius;
        if (inside <= 0) continue;
        float half = sqrtf(inside), t = along - half > 1e-3f ? along - half : along + half;
        if (t > 1e-3f && t < distance) distance = t, hit = i;
    }
    return hit;
}

BOTH Vector sun() { return {-0.80f, 0.42f, 0.43f}; }

BOTH Vector sky(Vector ray) {
    float low = 1 - fmaxf(ray.y, 0), haze = low * low * low * low, glow = fmaxf(dot(ray, sun()), 0);
    for (int i = 0; i < 4; i++) glow *= glow;
    Vector dome =
        mix(mix({0.08f, 0.16f, 0.42f}, {0.42f, 0.36f, 0.62f}, haze), {1.25f, 0.62f, 0.32f}, haze * haze * haze);
    return dome + Vector{2.2f, 1.5f, 0.8f} * (glow * glow);
}

BOTH Vector trace(const Scene &scene, Vector origin, Vector ray, Random &random) {
    Vector light = {0, 0, 0}, filter = {1, 1, 1};
    for (int bounce = 0; bounce < BOUNCES; bounce++) {
        float distance;
        int hit = nearest(scene, origin, ray, distance);
        float fog = hit == SKY ? 1 : distance * distance / (distance * distance + 2500);
        light = light + filter * sky(ray) * fog;
        if (fog > 0.99f) break;
        filter = filter * (1 - fog);

        origin = origin + ray * distance;
        bool dark = int(floorf(origin.x) + floorf(origin.z)) & 1;
        Vector normal = {0, 1, 0}, colour = dark ? Vector{0.06f, 0.07f, 0.09f} : Vector{0.62f, 0.60f, 0.56f};
        Material material = PAINT;
        if (hit != FLOOR) {
            const Sphere &sphere = scene.spheres[hit];
            normal = unit(origin - sphere.centre), colour = sphere.colour, material = sphere.material;
        }
        float cosine = -dot(ray, normal), index = 1 / 1.5f;
        if (cosine < 0) normal = normal * -1, cosine = -cosine, index = 1.5f;
        float grazing = 1 - cosine, fresnel = 0.05f + 0.95f * grazing * grazing * grazing * grazing * grazing;
        float refracted = 1 - index * index * (1 - cosine * cosine);

        if (material == METAL || refracted < 0 || fabsf(random.next()) < fresnel) {
            ray = unit(ray + normal * (2 * cosine));
            if (material == METAL) filter = filter * colour;
        } else if (material == GLASS) {
            ray = unit(ray * index + normal * (index * cosine - sqrtf(refracted)));
            filter = filter * colour;
        } else {
            filter = filter * colour;
            Vector to_sun = unit(sun() + random.direction() * 0.06f);
            if (nearest(scene, origin, to_sun, distance) == SKY)
                light = light + filter * Vector{2.3f, 1.7f, 1.1f} * fmaxf(dot(normal, to_sun), 0);
            ray = unit(normal * 1.001f + random.direction());
        }
    }
    return light;
}

BOTH uint8_t expose(float light) { return uint8_t(255 * sqrtf(light / sqrtf(1 + light * light))); }

BOTH uchar3 shade(const Scene &scene, int x, int y) {
    Vector eye = {0.6f, 2.3f, 9.5f}, view = Vector{0, 0.75f, 0} - eye;
    Vector right = unit(cross(view, {0, 1, 0})), up = unit(cross(right, view)), sum = {0, 0, 0};
    Random random = {uint32_t(y * scene.width + x) * 2654435761u};
    float pixel = 9.6f / scene.width;
    for (int i = 0; i < scene.samples; i++) {
        float across = x + random.next() / 2 - scene.width / 2.f, down = y + random.next() / 2 - scene.height / 2.f;
        Vector lens = random.direction() * 0.05f;
        sum =
            sum + trace(scene, eye + lens, unit(view + right * (across * pixel) - up * (down * pixel) - lens), random);
    }
    sum = sum * (1.f / scene.samples);
    return {expose(sum.x), expose(sum.y), expose(sum.z)};
}

__global__ void render(const __grid_constant__ Scene scene, uchar3 *pixels) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < scene.width && y < scene.height) pixels[y * scene.width + x] = shade(scene, x, y);
}

using Bytes = std::vector<uint8_t>;

void append_word(Bytes &bytes, uint32_t word) {
    for (int shift = 24; shift >= 0; shift -= 8) bytes.push_back(word >> shift);
}

void append_chunk(Bytes &png, const char *kind, Bytes data) {
    append_word(png, data.size());
    data.insert(data.begin(), kind, kind + 4);
    uint32_t crc = ~0u;
    for (uint8_t byte : data) {
        png.push_back(byte), crc ^= byte;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
    append_word(png, ~crc);
}

// Each row is one stored deflate block, so no compressor is needed.
void write_png(const char *path, const std::vector<uchar3> &pixels, int width, int height) {
    Bytes png = {0x89, 'P', 'N', 'G', '\r', '\n', 0x1a, '\n'}, header, stream = {0x78, 0x01};
    append_word(header, width), append_word(header, height);
    header.insert(header.end(), {8, 2, 0, 0, 0});
    uint32_t low = 1, high = 0, length = 1 + 3 * width;
    for (int y = 0; y < height; y++) {
        stream.insert(stream.end(), {y == height - 1, uint8_t(length), uint8_t(length >> 8), uint8_t(~length),
                                     uint8_t(~length >> 8)});
        for (uint32_t i = 0; i < length; i++) {
            stream.push_back(i == 0 ? 0 : reinterpret_cast<const uint8_t *>(&pixels[y * width])[i - 1]);
            low = (low + stream.back()) % 65521, high = (high + low) % 65521;
        }
    }
    append_word(stream, high << 16 | low);
    append_chunk(png, "IHDR", header), append_chunk(png, "IDAT", stream), append_chunk(png, "IEND", {});
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(png.data(), 1, png.size(), file) != png.size() || fclose(file)) FAIL("cannot write %s", path);
}

int main(int count, char **arguments) {
    Scene scene = {{{{0, 1.1f, 0.6f}, 1.1f, {0.96f, 0.99f, 0.98f}, GLASS},
                    {{-2.2f, 1, -0.9f}, 1, {0.95f, 0.68f, 0.30f}, METAL},
                    {{2.2f, 1, -0.9f}, 1, {0.85f, 0.88f, 0.92f}, METAL}},
                   64,
                   36,
                   2};
    if (count == 5)
        scene.width = atoi(arguments[2]), scene.height = atoi(arguments[3]), scene.samples = atoi(arguments[4]);
    REQUIRE(scene.width > 0 && scene.width < 20000 && scene.height > 0 && scene.height < 20000 && scene.samples > 0);
    for (int i = 3; i < SPHERES; i++) {
        float angle = (i + 0.5f) * 6.2832f / (SPHERES - 3), radius = 0.3f;
        auto channel = [=](float phase) { return 0.02f + 0.8f * powf(0.5f + 0.5f * cosf(2 * angle + phase), 2); };
        scene.spheres[i] = {{3.7f * cosf(angle), radius, 3.4f * sinf(angle) - 0.5f},
                            radius,
                            {channel(0), channel(2.1f), channel(4.2f)},
                            PAINT};
    }

    Device<uchar3> image(scene.width * scene.height);
    auto start = std::chrono::steady_clock::now();
    render<<<dim3(blocks_for(scene.width, 8), blocks_for(scene.height, 8)), dim3(8, 8)>>>(scene, image);
    auto pixels = image.read();
    std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;

    // The host fuses no multiplications, which sends the odd path another way.
    int agreeing = 0, checked = 300;
    for (int i : random_integers(checked, pixels.size())) {
        uchar3 got = pixels[i], wanted = shade(scene, i % scene.width, i / scene.width);
        agreeing += abs(got.x - wanted.x) + abs(got.y - wanted.y) + abs(got.z - wanted.z) <= 6;
    }
    if (agreeing < checked * 95 / 100) FAIL("only %d of %d pixels agree with the host", agreeing, checked);

    if (count != 5) return passed();
    write_png(arguments[1], pixels, scene.width, scene.height);
    printf("Traced %d x %d pixels, %d paths each, in %.2f s\n", scene.width, scene.height, scene.samples,
           seconds.count());
}
