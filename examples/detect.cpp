// Run an exported model from C++, with OpenVINO alone. It reads a binary PPM, so that it needs no image library.
//   g++ -std=c++17 detect.cpp $(pkg-config --cflags --libs openvino) -o detect && ./detect model.xml photo.ppm 0.4
#include <fstream>
#include <iostream>
#include <openvino/runtime/core.hpp>

int main(int argc, char** argv) {
    if (argc != 4) {
        std::cerr << "usage: detect MODEL.xml PHOTO.ppm MIN_SCORE\n";
        return 2;
    }
    std::ifstream file(argv[2], std::ios::binary);
    std::string magic;
    size_t width = 0, height = 0, white = 0;
    file >> magic >> width >> height >> white;
    file.get();
    ov::Tensor image(ov::element::u8, {1, height, width, 3});  // RGB, of any size
    if (magic != "P6" || !file.read(static_cast<char*>(image.data()), image.get_byte_size())) {
        std::cerr << argv[2] << " is not a binary PPM\n";
        return 1;
    }

    ov::Core core;
    auto model = core.compile_model(argv[1], "CPU", ov::hint::inference_precision(ov::element::f32));
    auto request = model.create_infer_request();
    request.set_input_tensor(image);
    request.infer();

    const ov::Tensor boxes = request.get_tensor("boxes"), scores = request.get_tensor("scores");
    const ov::Tensor labels = request.get_tensor("labels"), counts = request.get_tensor("counts");
    for (int64_t row = 0; row < counts.data<int64_t>()[0] && scores.data<float>()[row] >= std::stof(argv[3]); ++row) {
        const float* box = boxes.data<float>() + 4 * row;  // x1, y1, x2, y2 in the photo's pixels
        std::cout << labels.data<int64_t>()[row] << ' ' << scores.data<float>()[row] << ' ' << box[0] << ' ' << box[1]
                  << ' ' << box[2] << ' ' << box[3] << '\n';
    }
}
